<mujoco model="servo arm">
  <!-- Angles are zero with the arm hanging down. servo_arm.py adds the actuators. -->
  <include file="scene.xml"/>
  <compiler angle="radian"/>
  <option timestep="0.002" integrator="implicitfast">
    <flag contact="disable"/>
  </option>
  <default>
    <joint axis="0 -1 0" damping="0.05" armature="0.01"/>
    <geom type="capsule" material="link"/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 0.1" material="floor"/>
    <geom name="stand" fromto="0 0.15 0 0 0.15 1" size="0.035" material="frame"/>
    <body name="upper_arm" pos="0 0 1">
      <joint name="shoulder"/>
      <geom fromto="0 0 0 0 0 -0.5" size="0.02" mass="1"/>
      <body name="forearm" pos="0 0 -0.5">
        <joint name="elbow"/>
        <geom fromto="0 0 0 0 0 -0.4" size="0.015" mass="0.5"/>
        <body name="hand" pos="0 0 -0.4">
          <geom type="sphere" size="0.03" mass="0.05" material="accent"/>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
