<mujoco model="flex carry">
  <!-- A gantry holds one end of a soft beam. Newton, since CG finds a stiff beam's inertia singular. -->
  <include file="scene.xml"/>
  <option timestep="0.005" integrator="discrete" solver="Newton">
    <flag contact="disable"/>
  </option>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 0.1" material="floor"/>
    <body name="gripper" pos="0 0 0.6" gravcomp="1">
      <joint name="across" type="slide" axis="1 0 0"/>
      <joint name="up" type="slide" axis="0 0 1"/>
      <geom type="box" size="0.02 0.03 0.03" pos="-0.02 0 0" mass="1" material="frame"/>
      <flexcomp name="beam" type="grid" dim="3" count="4 2 2" spacing="0.1 0.04 0.04" pos="0.15 0 0"
                radius="0.001" mass="0.2" rgba="0.95 0.6 0.15 1">
        <contact selfcollide="none"/>
        <elasticity young="4e4" poisson="0.3" damping="0.005"/>
        <pin gridrange="0 0 0 0 1 1"/>
      </flexcomp>
    </body>
  </worldbody>
  <actuator>
    <position name="across" joint="across" kp="100" kv="20" ctrlrange="-0.5 0.5"/>
    <position name="up" joint="up" kp="100" kv="20" ctrlrange="-0.4 0.4"/>
  </actuator>
</mujoco>
