<mujoco model="Unitree Go1">
  <!-- The physical figures are from Unitree Robotics' description (BSD-3-Clause), as tuned in
       MuJoCo Menagerie and MuJoCo Playground. Only the feet collide. -->
  <include file="scene.xml"/>
  <compiler angle="radian"/>
  <option timestep="0.004" integrator="implicitfast"/>
  <default>
    <joint armature="0.005" damping="0.5"/>
    <position kp="35" inheritrange="1"/>
    <geom contype="0" conaffinity="0" material="frame"/>
    <default class="hip">
      <joint axis="1 0 0" range="-0.863 0.863" frictionloss="0.3"/>
      <position forcerange="-23.7 23.7"/>
      <geom type="sphere" size="0.046"/>
    </default>
    <default class="thigh">
      <joint axis="0 1 0" range="-0.686 4.501" frictionloss="0.3"/>
      <position forcerange="-23.7 23.7"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.213" size="0.018"/>
    </default>
    <default class="calf">
      <joint axis="0 1 0" range="-2.818 -0.888" frictionloss="1"/>
      <position forcerange="-35.55 35.55"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.213" size="0.01"/>
    </default>
    <default class="foot">
      <geom size="0.023" pos="0 0 -0.213" conaffinity="1" friction="0.6" material="accent"/>
    </default>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 0.1" contype="1" friction="0.6" material="floor"/>
    <body name="trunk" pos="0 0 0.278">
      <inertial pos="0.0223 0.002 -0.0005" quat="-0.00342088 0.705204 0.000106698 0.708996"
                mass="5.204" diaginertia="0.0716565 0.0630105 0.0168101"/>
      <freejoint name="base"/>
      <geom type="box" size="0.183 0.098 0.057" material="link"/>
      <site name="imu" pos="-0.01592 -0.06659 -0.00617"/>
      <body name="FR_hip" pos="0.1881 -0.04675 0">
        <inertial pos="-0.0049166 0.00762615 -8.865e-05" quat="0.507341 0.514169 0.495027 0.482891"
                  mass="0.68" diaginertia="0.000734064 0.000468438 0.000398719"/>
        <joint name="FR_hip" class="hip"/>
        <geom class="hip"/>
        <body name="FR_thigh" pos="0 -0.08 0">
          <inertial pos="-0.00304722 0.019315 -0.0305004" quat="0.65243 -0.0272313 0.0775126 0.753383"
                    mass="1.009" diaginertia="0.00478717 0.00460903 0.000709268"/>
          <joint name="FR_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="FR_calf" pos="0 0 -0.213">
            <inertial pos="0.00429862 0.000976676 -0.146197" quat="0.691246 0.00357467 0.00511118 0.722592"
                      mass="0.195862" diaginertia="0.00149767 0.00148468 3.58427e-05"/>
            <joint name="FR_calf" class="calf"/>
            <geom class="calf"/>
            <geom name="FR_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="FL_hip" pos="0.1881 0.04675 0">
        <inertial pos="-0.0049166 -0.00762615 -8.865e-05" quat="0.482891 0.495027 0.514169 0.507341"
                  mass="0.68" diaginertia="0.000734064 0.000468438 0.000398719"/>
        <joint name="FL_hip" class="hip"/>
        <geom class="hip"/>
        <body name="FL_thigh" pos="0 0.08 0">
          <inertial pos="-0.00304722 -0.019315 -0.0305004" quat="0.753383 0.0775126 -0.0272313 0.65243"
                    mass="1.009" diaginertia="0.00478717 0.00460903 0.000709268"/>
          <joint name="FL_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="FL_calf" pos="0 0 -0.213">
            <inertial pos="0.00429862 0.000976676 -0.146197" quat="0.691246 0.00357467 0.00511118 0.722592"
                      mass="0.195862" diaginertia="0.00149767 0.00148468 3.58427e-05"/>
            <joint name="FL_calf" class="calf"/>
            <geom class="calf"/>
            <geom name="FL_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="RR_hip" pos="-0.1881 -0.04675 0">
        <inertial pos="0.0049166 0.00762615 -8.865e-05" quat="0.495027 0.482891 0.507341 0.514169"
                  mass="0.68" diaginertia="0.000734064 0.000468438 0.000398719"/>
        <joint name="RR_hip" class="hip"/>
        <geom class="hip"/>
        <body name="RR_thigh" pos="0 -0.08 0">
          <inertial pos="-0.00304722 0.019315 -0.0305004" quat="0.65243 -0.0272313 0.0775126 0.753383"
                    mass="1.009" diaginertia="0.00478717 0.00460903 0.000709268"/>
          <joint name="RR_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="RR_calf" pos="0 0 -0.213">
            <inertial pos="0.00429862 0.000976676 -0.146197" quat="0.691246 0.00357467 0.00511118 0.722592"
                      mass="0.195862" diaginertia="0.00149767 0.00148468 3.58427e-05"/>
            <joint name="RR_calf" class="calf"/>
            <geom class="calf"/>
            <geom name="RR_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="RL_hip" pos="-0.1881 0.04675 0">
        <inertial pos="0.0049166 -0.00762615 -8.865e-05" quat="0.514169 0.507341 0.482891 0.495027"
                  mass="0.68" diaginertia="0.000734064 0.000468438 0.000398719"/>
        <joint name="RL_hip" class="hip"/>
        <geom class="hip"/>
        <body name="RL_thigh" pos="0 0.08 0">
          <inertial pos="-0.00304722 -0.019315 -0.0305004" quat="0.753383 0.0775126 -0.0272313 0.65243"
                    mass="1.009" diaginertia="0.00478717 0.00460903 0.000709268"/>
          <joint name="RL_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="RL_calf" pos="0 0 -0.213">
            <inertial pos="0.00429862 0.000976676 -0.146197" quat="0.691246 0.00357467 0.00511118 0.722592"
                      mass="0.195862" diaginertia="0.00149767 0.00148468 3.58427e-05"/>
            <joint name="RL_calf" class="calf"/>
            <geom class="calf"/>
            <geom name="RL_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position name="FR_hip" joint="FR_hip" class="hip"/>
    <position name="FR_thigh" joint="FR_thigh" class="thigh"/>
    <position name="FR_calf" joint="FR_calf" class="calf"/>
    <position name="FL_hip" joint="FL_hip" class="hip"/>
    <position name="FL_thigh" joint="FL_thigh" class="thigh"/>
    <position name="FL_calf" joint="FL_calf" class="calf"/>
    <position name="RR_hip" joint="RR_hip" class="hip"/>
    <position name="RR_thigh" joint="RR_thigh" class="thigh"/>
    <position name="RR_calf" joint="RR_calf" class="calf"/>
    <position name="RL_hip" joint="RL_hip" class="hip"/>
    <position name="RL_thigh" joint="RL_thigh" class="thigh"/>
    <position name="RL_calf" joint="RL_calf" class="calf"/>
  </actuator>
  <sensor>
    <gyro name="gyro" site="imu"/>
    <accelerometer name="accelerometer" site="imu"/>
  </sensor>
  <keyframe>
    <key name="home" qpos="0 0 0.278 1 0 0 0 0.1 0.9 -1.8 -0.1 0.9 -1.8 0.1 0.9 -1.8 -0.1 0.9 -1.8"
         ctrl="0.1 0.9 -1.8 -0.1 0.9 -1.8 0.1 0.9 -1.8 -0.1 0.9 -1.8"/>
  </keyframe>
</mujoco>
