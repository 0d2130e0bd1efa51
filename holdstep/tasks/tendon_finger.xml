<mujoco model="tendon finger">
  <!-- Three sprung joints in a level plane, and two tendons that run over pulleys. -->
  <include file="scene.xml"/>
  <compiler angle="radian"/>
  <option timestep="0.002" integrator="implicitfast">
    <flag contact="disable"/>
  </option>
  <default>
    <joint axis="0 0 1" range="-0.8 1.7" stiffness="0.1" damping="0.004" armature="2e-5"/>
    <geom type="capsule" size="0.008" material="link"/>
    <!-- Tension in newtons: a tendon can only pull. -->
    <motor gear="-1" ctrlrange="0 10"/>
  </default>
  <worldbody>
    <geom name="palm" type="box" pos="-0.03 0 0" size="0.025 0.015 0.01" material="frame"/>
    <body name="proximal">
      <joint name="knuckle"/>
      <geom fromto="0 0 0 0.05 0 0"/>
      <body name="middle" pos="0.05 0 0">
        <joint name="middle"/>
        <geom fromto="0 0 0 0.03 0 0" size="0.007"/>
        <body name="distal" pos="0.03 0 0">
          <joint name="last"/>
          <geom fromto="0 0 0 0.02 0 0" size="0.006" material="accent"/>
        </body>
      </body>
    </body>
  </worldbody>
  <tendon>
    <fixed name="flexor" damping="5">
      <joint joint="knuckle" coef="-0.006"/>
      <joint joint="middle" coef="-0.011"/>
      <joint joint="last" coef="-0.008"/>
    </fixed>
    <fixed name="intrinsic" damping="5">
      <joint joint="knuckle" coef="-0.008"/>
      <joint joint="middle" coef="0.004"/>
      <joint joint="last" coef="0.002"/>
    </fixed>
  </tendon>
  <actuator>
    <motor name="flexor" tendon="flexor"/>
    <motor name="intrinsic" tendon="intrinsic"/>
  </actuator>
  <sensor>
    <tendonpos name="flexor_travel" tendon="flexor"/>
    <tendonpos name="intrinsic_travel" tendon="intrinsic"/>
  </sensor>
</mujoco>
