<mujoco model="quadrotor">
  <include file="scene.xml"/>
  <option timestep="0.002" integrator="Euler">
    <flag contact="disable"/>
  </option>
  <default>
    <!-- A rotor's thrust, in newtons, follows its command with a lag of 30 ms. -->
    <general dyntype="filterexact" dynprm="0.03" ctrlrange="0 4.905"/>
    <site type="cylinder" size="0.06 0.002" material="accent"/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 0.1" material="floor"/>
    <body name="frame" pos="0 0 1">
      <freejoint name="base"/>
      <inertial pos="0 0 0" mass="1" diaginertia="0.008 0.008 0.015"/>
      <geom type="box" size="0.05 0.04 0.02" material="link"/>
      <geom type="capsule" fromto="0.12 0.12 0 -0.12 -0.12 0" size="0.008" material="frame"/>
      <geom type="capsule" fromto="0.12 -0.12 0 -0.12 0.12 0" size="0.008" material="frame"/>
      <site name="imu" size="0.005 0.002"/>
      <site name="front_left" pos="0.12 0.12 0.015"/>
      <site name="rear_left" pos="-0.12 0.12 0.015"/>
      <site name="rear_right" pos="-0.12 -0.12 0.015"/>
      <site name="front_right" pos="0.12 -0.12 0.015"/>
    </body>
  </worldbody>
  <actuator>
    <general name="front_left" site="front_left" gear="0 0 1 0 0 0.016"/>
    <general name="rear_left" site="rear_left" gear="0 0 1 0 0 -0.016"/>
    <general name="rear_right" site="rear_right" gear="0 0 1 0 0 0.016"/>
    <general name="front_right" site="front_right" gear="0 0 1 0 0 -0.016"/>
  </actuator>
  <sensor>
    <gyro name="gyro" site="imu"/>
    <accelerometer name="accelerometer" site="imu"/>
  </sensor>
  <keyframe>
    <key name="home" qpos="0 0 1 1 0 0 0" act="2.4525 2.4525 2.4525 2.4525" ctrl="2.4525 2.4525 2.4525 2.4525"/>
  </keyframe>
</mujoco>
