<mujoco model="SO-101 and a block">
  <!-- The links are from TheRobotStudio's model (Apache-2.0). The joints' and the servos' figures
       are those that `holdstep identify` finds in NVIDIA's SAGE logs of a real arm (Apache-2.0).
       The block touches by round shapes, at the same points on every backend. -->
  <include file="scene.xml"/>
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast"/>
  <statistic extent="0.5" center="0.2 0 0.1"/>
  <default>
    <position inheritrange="1"/>
    <geom type="capsule" contype="0" conaffinity="0" material="link"/>
    <default class="side">
      <geom size="0.012" conaffinity="2" friction="0.5" group="3" mass="0"/>
    </default>
    <default class="corner">
      <geom type="sphere" size="0.004" contype="1" friction="0.5" group="3" mass="0"/>
    </default>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 0.1" conaffinity="1" friction="0.5" material="floor"/>
    <camera name="front" pos="0.55 0 0.35" xyaxes="0 1 0 -0.7 0 0.7"/>
    <body name="base" pos="0 0 0">
      <inertial pos="0.0137179 -5.1971e-05 0.0334843" quat="0.420519 0.558763 0.57198 0.428704"
                mass="0.147" diaginertia="0.000136127 0.000131807 0.000113233"/>
      <geom type="cylinder" pos="0.03 0 0.03" size="0.045 0.03" material="frame"/>
      <body name="shoulder" pos="0.0388353 0 0.0624" quat="0 0 -1 0">
        <inertial pos="-0.0307604 -1.6673e-05 -0.0252713" quat="0.999865 0.00149568 0.0097084 0.0132043"
                  mass="0.100006" diaginertia="8.3784e-05 8.1039e-05 2.3955e-05"/>
        <joint name="shoulder_pan" range="-1.92 1.92" damping="0.636" frictionloss="0.536" armature="0.0551" solimpfriction="0.9 0.95 0.001"/>
        <geom fromto="0 0 0 -0.03 -0.018 -0.054" size="0.016"/>
        <body name="upper_arm" pos="-0.0303992 -0.0182778 -0.0542" quat="0.5 -0.5 -0.5 -0.5">
          <inertial pos="-0.0898471 -0.00838224 0.0184089" quat="0.453195 0.454063 0.541891 0.542951"
                    mass="0.103" diaginertia="0.000150873 0.000142487 3.7245e-05"/>
          <joint name="shoulder_lift" range="-1.745 1.745" damping="0.287" frictionloss="0.862" armature="0.0555" solimpfriction="0.9784 0.9892 0.001"/>
          <geom fromto="0 0 0 -0.113 -0.028 0" size="0.016"/>
          <body name="lower_arm" pos="-0.11257 -0.028 0" quat="0.707107 0 0 0.707107">
            <inertial pos="-0.0980701 0.00324376 0.0182831" quat="0.510729 0.517006 0.487966 0.483477"
                      mass="0.104" diaginertia="0.000160262 0.000145304 2.8312e-05"/>
            <joint name="elbow_flex" range="-1.69 1.69" damping="0.281" frictionloss="1.32" armature="0.0522" solimpfriction="0.9841 0.992 0.001"/>
            <geom fromto="0 0 0 -0.135 0.005 0" size="0.016"/>
            <body name="wrist" pos="-0.1349 0.0052 0" quat="0.707107 0 0 -0.707107">
              <inertial pos="-0.000103312 -0.0386143 0.0281156" quat="0.967143 0.254226 0.00162226 -0.000146307"
                        mass="0.079" diaginertia="3.6826e-05 2.7447e-05 1.8943e-05"/>
              <joint name="wrist_flex" range="-1.658 1.658" damping="0.6" frictionloss="0.839" armature="0.0279" solimpfriction="0.9962 0.9981 0.001"/>
              <geom fromto="0 0 0 0 -0.061 0.018" size="0.016"/>
              <body name="gripper" pos="0 -0.0611 0.0181" quat="0.017209 -0.017209 0.706897 0.706897">
                <inertial pos="0.000213627 0.000245138 -0.025187" quat="0.600717 0.355993 0.35863 0.61951"
                          mass="0.087" diaginertia="4.3373e-05 3.7723e-05 2.4284e-05"/>
                <joint name="wrist_roll" range="-2.744 2.841" damping="0.6" frictionloss="0.739" armature="0.0298" solimpfriction="0.9947 0.9974 0.001"/>
                <geom fromto="0 0 0 0 0 -0.035" size="0.02" material="frame"/>
                <geom name="finger" fromto="-0.0079 0 -0.04 -0.0079 0 -0.096" size="0.008" contype="3" friction="0.5" material="accent"/>
                <site name="fingertip" pos="-0.0079 0 -0.096" size="0.002"/>
                <camera name="wrist" pos="0 0.06 -0.02" xyaxes="-1 0 0 0 -0.87 0.5" fovy="70"/>
                <body name="jaw" pos="0.0202 0.0188 -0.0234" quat="0.707107 0.707107 0 0">
                  <inertial pos="-0.00157495 -0.0300244 0.0192755" quat="0.695265 0.717965 -0.0245618 -0.0230097"
                            mass="0.012" diaginertia="6.636e-06 5.291e-06 1.865e-06"/>
                  <joint name="gripper" range="-0.175 1.745" damping="3.43" frictionloss="0.732" armature="0.0704" solimpfriction="0.9975 0.9988 0.001"/>
                  <geom fromto="0 0 0.019 -0.008 -0.07 0.019" size="0.006" material="accent"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
    <body name="block" pos="0.25 0 0.0119">
      <freejoint name="block"/>
      <geom type="box" size="0.022 0.022 0.012" mass="0.05" rgba="0.85 0.2 0.15 1"/>
      <geom class="side" fromto="-0.01 -0.01 0 0.01 -0.01 0"/>
      <geom class="side" fromto="0.01 -0.01 0 0.01 0.01 0"/>
      <geom class="side" fromto="0.01 0.01 0 -0.01 0.01 0"/>
      <geom class="side" fromto="-0.01 0.01 0 -0.01 -0.01 0"/>
      <geom class="corner" pos="-0.018 -0.018 -0.008"/>
      <geom class="corner" pos="0.018 -0.018 -0.008"/>
      <geom class="corner" pos="0.018 0.018 -0.008"/>
      <geom class="corner" pos="-0.018 0.018 -0.008"/>
    </body>
  </worldbody>
  <actuator>
    <position name="shoulder_pan" joint="shoulder_pan" kp="49.3" kv="2.73" forcerange="-3.35 3.35"/>
    <position name="shoulder_lift" joint="shoulder_lift" kp="26" kv="1.45" forcerange="-3.71 3.71"/>
    <position name="elbow_flex" joint="elbow_flex" kp="33.3" kv="1.66" forcerange="-4.23 4.23"/>
    <position name="wrist_flex" joint="wrist_flex" kp="55" kv="2.73" forcerange="-3.35 3.35"/>
    <position name="wrist_roll" joint="wrist_roll" kp="55.1" kv="2.73" forcerange="-3.35 3.35"/>
    <position name="gripper" joint="gripper" kp="349" kv="21.8" forcerange="-4.4 4.4"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0 -0.335 0.776 1.13 0 0.3 0.25 0 0.0119 1 0 0 0"
         ctrl="0 -0.335 0.776 1.13 0 0.3"/>
  </keyframe>
</mujoco>
