<mujoco model="two-joint arm">
  <option timestep="0.002" integrator="implicitfast"/>
  <worldbody>
    <body pos="0 0 1">
      <joint name="shoulder" axis="0 1 0"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.4" size="0.02" mass="0.5"/>
      <site name="imu"/>
      <body pos="0 0 -0.4">
        <joint name="elbow" axis="0 1 0"/>
        <geom type="capsule" fromto="0 0 0 0 0 -0.3" size="0.02" mass="0.3"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="shoulder" ctrlrange="-1 1"/></actuator>
  <sensor><accelerometer name="accelerometer" site="imu"/></sensor>
  <keyframe><key name="bent" qpos="0.5 0.7" ctrl="0.3"/></keyframe>
</mujoco>
