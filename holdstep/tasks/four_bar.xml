<mujoco model="four-bar linkage">
  <!-- A crank-rocker in a vertical plane. At zero angles the loop is closed. -->
  <include file="scene.xml"/>
  <option timestep="0.002" integrator="implicitfast">
    <flag contact="disable"/>
  </option>
  <default>
    <joint axis="0 -1 0" damping="0.002"/>
    <geom type="capsule" size="0.01" material="link"/>
  </default>
  <worldbody>
    <geom name="ground_link" fromto="0 0.03 0 0.3 0.03 0" material="frame"/>
    <body name="crank">
      <joint name="crank" armature="0.005"/>
      <geom fromto="0 0 0 0 0 0.1" mass="0.2" material="accent"/>
      <body name="coupler" pos="0 0 0.1">
        <joint name="coupler"/>
        <geom fromto="0 0 0 0.3 0 0.15" mass="0.3"/>
        <site name="coupler_end" pos="0.3 0 0.15"/>
      </body>
    </body>
    <body name="rocker" pos="0.3 0 0">
      <joint name="rocker"/>
      <geom fromto="0 0 0 0 0 0.25" mass="0.25"/>
      <site name="rocker_end" pos="0 0 0.25"/>
    </body>
  </worldbody>
  <equality>
    <connect name="pin" site1="coupler_end" site2="rocker_end" solref="0.005 1" solimp="0.99 0.999 0.001"/>
  </equality>
  <actuator>
    <motor name="torque" joint="crank" ctrlrange="-1.5 1.5"/>
  </actuator>
</mujoco>
