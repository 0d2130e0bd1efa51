<mujoco model="Unitree G1">
  <!-- The physical figures are from Unitree Robotics' description (BSD-3-Clause), as tuned in
       MuJoCo Playground. The corners of the soles meet the ground, and the feet each other. -->
  <include file="scene.xml"/>
  <compiler angle="radian"/>
  <option timestep="0.004" integrator="implicitfast"/>
  <default>
    <joint frictionloss="0.1"/>
    <position inheritrange="1"/>
    <geom type="capsule" contype="0" conaffinity="0" material="link"/>
    <default class="sole">
      <geom type="sphere" size="0.008" conaffinity="1" friction="0.6" material="accent"/>
    </default>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 0.1" contype="1" friction="0.6" material="floor"/>
    <body name="pelvis" pos="0 0 0.793">
      <inertial pos="0 0 -0.07605" quat="1 0 -0.000399148 0"
                mass="3.813" diaginertia="0.010549 0.0093089 0.0079184"/>
      <freejoint name="base"/>
      <geom fromto="0 -0.04 -0.07 0 0.04 -0.07" size="0.07" material="frame"/>
      <site name="imu" pos="0.04525 0 -0.08339" size="0.005"/>
      <body name="left_hip_pitch" pos="0 0.064452 -0.1027">
        <inertial pos="0.002741 0.047791 -0.02606" quat="0.954862 0.293964 0.0302556 0.030122"
                  mass="1.35" diaginertia="0.00181517 0.00153422 0.00116212"/>
        <joint name="left_hip_pitch" axis="0 1 0" range="-2.5307 2.8798" damping="2" armature="0.0101775"/>
        <geom fromto="0 0 0 0 0.052 -0.03" size="0.05"/>
        <body name="left_hip_roll" pos="0 0.052 -0.030465" quat="0.996179 0 -0.087339 0">
          <inertial pos="0.029812 -0.001045 -0.087934" quat="0.977808 -1.9712e-05 0.205576 -0.0403793"
                    mass="1.52" diaginertia="0.00254986 0.00241169 0.00148755"/>
          <joint name="left_hip_roll" axis="1 0 0" range="-0.5236 2.9671" damping="2" armature="0.0251019"/>
          <geom fromto="0 0 0 0.025 0 -0.124" size="0.05"/>
          <body name="left_hip_yaw" pos="0.025001 0 -0.12412">
            <inertial pos="-0.057709 -0.010981 -0.15078" quat="0.600598 0.15832 0.223482 0.751181"
                      mass="1.702" diaginertia="0.00776166 0.00717575 0.00160139"/>
            <joint name="left_hip_yaw" axis="0 0 1" range="-2.7576 2.7576" damping="2" armature="0.0101775"/>
            <geom fromto="0 0 0 -0.078 0.002 -0.177" size="0.05"/>
            <body name="left_knee" pos="-0.078273 0.0021489 -0.17734" quat="0.996179 0 0.087339 0">
              <inertial pos="0.005457 0.003964 -0.12074" quat="0.923418 -0.0327699 0.0158246 0.382067"
                        mass="1.932" diaginertia="0.0113804 0.0112778 0.00146458"/>
              <joint name="left_knee" axis="0 1 0" range="-0.087267 2.8798" damping="2" armature="0.0251019"/>
              <geom fromto="0 0 0 0 0 -0.3" size="0.04"/>
              <body name="left_ankle_pitch" pos="0 -9.44e-05 -0.30001">
                <inertial pos="-0.007269 0 0.011137" quat="0.603053 0.369225 0.369225 0.603053"
                          mass="0.074" diaginertia="1.89e-05 1.4081e-05 6.92e-06"/>
                <joint name="left_ankle_pitch" axis="0 1 0" range="-0.87267 0.5236" damping="1" armature="0.00721945"/>
                <body name="left_ankle_roll" pos="0 0 -0.017558">
                  <inertial pos="0.026505 0 -0.016425" quat="-0.000481092 0.728482 -0.000618967 0.685065"
                            mass="0.608" diaginertia="0.00167218 0.0016161 0.000217621"/>
                  <joint name="left_ankle_roll" axis="1 0 0" range="-0.2618 0.2618" damping="0.2" armature="0.00721945"/>
                  <geom name="left_foot" fromto="-0.03 0 -0.007 0.11 0 -0.007" size="0.03" material="accent"/>
                  <geom class="sole" pos="-0.05 -0.03 -0.029"/>
                  <geom class="sole" pos="-0.05 0.03 -0.029"/>
                  <geom class="sole" pos="0.13 -0.03 -0.029"/>
                  <geom class="sole" pos="0.13 0.03 -0.029"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="right_hip_pitch" pos="0 -0.064452 -0.1027">
        <inertial pos="0.002741 -0.047791 -0.02606" quat="0.954862 -0.293964 0.0302556 -0.030122"
                  mass="1.35" diaginertia="0.00181517 0.00153422 0.00116212"/>
        <joint name="right_hip_pitch" axis="0 1 0" range="-2.5307 2.8798" damping="2" armature="0.0101775"/>
        <geom fromto="0 0 0 0 -0.052 -0.03" size="0.05"/>
        <body name="right_hip_roll" pos="0 -0.052 -0.030465" quat="0.996179 0 -0.087339 0">
          <inertial pos="0.029812 0.001045 -0.087934" quat="0.977808 1.9712e-05 0.205576 0.0403793"
                    mass="1.52" diaginertia="0.00254986 0.00241169 0.00148755"/>
          <joint name="right_hip_roll" axis="1 0 0" range="-0.5236 2.9671" damping="2" armature="0.0251019"/>
          <geom fromto="0 0 0 0.025 0 -0.124" size="0.05"/>
          <body name="right_hip_yaw" pos="0.025001 0 -0.12412">
            <inertial pos="-0.057709 0.010981 -0.15078" quat="0.751181 0.223482 0.15832 0.600598"
                      mass="1.702" diaginertia="0.00776166 0.00717575 0.00160139"/>
            <joint name="right_hip_yaw" axis="0 0 1" range="-2.7576 2.7576" damping="2" armature="0.0101775"/>
            <geom fromto="0 0 0 -0.078 -0.002 -0.177" size="0.05"/>
            <body name="right_knee" pos="-0.078273 -0.0021489 -0.17734" quat="0.996179 0 0.087339 0">
              <inertial pos="0.005457 -0.003964 -0.12074" quat="0.923439 0.0345276 0.0116333 -0.382012"
                        mass="1.932" diaginertia="0.011374 0.0112843 0.00146452"/>
              <joint name="right_knee" axis="0 1 0" range="-0.087267 2.8798" damping="2" armature="0.0251019"/>
              <geom fromto="0 0 0 0 0 -0.3" size="0.04"/>
              <body name="right_ankle_pitch" pos="0 9.44e-05 -0.30001">
                <inertial pos="-0.007269 0 0.011137" quat="0.603053 0.369225 0.369225 0.603053"
                          mass="0.074" diaginertia="1.89e-05 1.4081e-05 6.92e-06"/>
                <joint name="right_ankle_pitch" axis="0 1 0" range="-0.87267 0.5236" damping="1" armature="0.00721945"/>
                <body name="right_ankle_roll" pos="0 0 -0.017558">
                  <inertial pos="0.026505 0 -0.016425" quat="0.000481092 0.728482 0.000618967 0.685065"
                            mass="0.608" diaginertia="0.00167218 0.0016161 0.000217621"/>
                  <joint name="right_ankle_roll" axis="1 0 0" range="-0.2618 0.2618" damping="0.2" armature="0.00721945"/>
                  <geom name="right_foot" fromto="-0.03 0 -0.007 0.11 0 -0.007" size="0.03" material="accent"/>
                  <geom class="sole" pos="-0.05 -0.03 -0.029"/>
                  <geom class="sole" pos="-0.05 0.03 -0.029"/>
                  <geom class="sole" pos="0.13 -0.03 -0.029"/>
                  <geom class="sole" pos="0.13 0.03 -0.029"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="waist_yaw" pos="0 0 0">
        <inertial pos="0.003494 0.000233 0.018034" quat="0.289697 0.591001 -0.337795 0.672821"
                  mass="0.214" diaginertia="0.000163531 0.000107714 0.000102205"/>
        <joint name="waist_yaw" axis="0 0 1" range="-2.618 2.618" damping="2" armature="0.0101775"/>
        <body name="waist_roll" pos="-0.0039635 0 0.044">
          <inertial pos="0 2.3e-05 0" quat="0.5 0.5 -0.5 0.5"
                    mass="0.086" diaginertia="8.245e-06 7.079e-06 6.339e-06"/>
          <joint name="waist_roll" axis="1 0 0" range="-0.52 0.52" damping="2" armature="0.00721945"/>
          <body name="torso" pos="0 0 0">
            <inertial pos="0.00203158 0.000339683 0.184568" quat="0.999803 -6.0332e-05 0.0198256 0.00131986"
                      mass="7.818" diaginertia="0.121847 0.109825 0.0273735"/>
            <joint name="waist_pitch" axis="0 1 0" range="-0.52 0.52" damping="2" armature="0.00721945"/>
            <geom fromto="0 -0.03 0.1 0 -0.03 0.2" size="0.08"/>
            <geom fromto="0 0.03 0.1 0 0.03 0.2" size="0.08"/>
            <geom type="sphere" pos="0.01 0 0.39" size="0.07" material="frame"/>
            <body name="left_shoulder_pitch" pos="0.0039563 0.10022 0.24778" quat="0.990264 0.139201 1.4e-05 -9.9e-05">
              <inertial pos="0 0.035892 -0.011628" quat="0.654152 0.0130458 -0.326267 0.68225"
                        mass="0.718" diaginertia="0.000465864 0.000432842 0.000406394"/>
              <joint name="left_shoulder_pitch" axis="0 1 0" range="-3.0892 2.6704" damping="2" armature="0.00360972"/>
              <geom fromto="0 0 0 0 0.038 -0.014" size="0.03"/>
              <body name="left_shoulder_roll" pos="0 0.038 -0.013831" quat="0.990268 -0.139172 0 0">
                <inertial pos="-0.000227 0.00727 -0.063243" quat="0.701256 -0.0196223 -0.00710317 0.712604"
                          mass="0.643" diaginertia="0.000691311 0.000618011 0.000388977"/>
                <joint name="left_shoulder_roll" axis="1 0 0" range="-1.5882 2.2515" damping="2" armature="0.00360972"/>
                <geom fromto="0 0 0 0 0.006 -0.103" size="0.03"/>
                <body name="left_shoulder_yaw" pos="0 0.00624 -0.1032">
                  <inertial pos="0.010773 -0.002949 -0.072009" quat="0.716879 -0.0964829 -0.0679942 0.687134"
                            mass="0.734" diaginertia="0.00106187 0.00103217 0.000400661"/>
                  <joint name="left_shoulder_yaw" axis="0 0 1" range="-2.618 2.618" damping="2" armature="0.00360972"/>
                  <geom fromto="0 0 0 0.016 0 -0.081" size="0.03"/>
                  <body name="left_elbow" pos="0.015783 0 -0.080518">
                    <inertial pos="0.064956 0.004454 -0.010062" quat="0.541765 0.636132 0.388821 0.388129"
                              mass="0.6" diaginertia="0.000443035 0.000421612 0.000259353"/>
                    <joint name="left_elbow" axis="0 1 0" range="-1.0472 2.0944" damping="2" armature="0.00360972"/>
                    <geom fromto="0 0 0 0.1 0.002 -0.01" size="0.03"/>
                    <body name="left_wrist_roll" pos="0.1 0.0018879 -0.01">
                      <inertial pos="0.0171394 0.000537591 4.89e-07" quat="0.575338 0.411667 -0.574906 0.411094"
                                mass="0.085445" diaginertia="5.4821e-05 4.9665e-05 3.578e-05"/>
                      <joint name="left_wrist_roll" axis="1 0 0" range="-1.97222 1.97222" damping="0.2" armature="0.00360972"/>
                      <geom fromto="0 0 0 0.038 0 0" size="0.03"/>
                      <body name="left_wrist_pitch" pos="0.038 0 0">
                        <inertial pos="0.0229999 -0.00111685 -0.00111658" quat="0.249998 0.661363 0.293036 0.643608"
                                  mass="0.48405" diaginertia="0.000430353 0.000429873 0.000164648"/>
                        <joint name="left_wrist_pitch" axis="0 1 0" range="-1.61443 1.61443" damping="0.2" armature="0.00425"/>
                        <geom fromto="0 0 0 0.046 0 0" size="0.03"/>
                        <body name="left_wrist_yaw" pos="0.046 0 0">
                          <inertial pos="0.0708244 0.000191745 0.00161742" quat="0.510571 0.526295 0.468078 0.493188"
                                    mass="0.254576" diaginertia="0.000646113 0.000559993 0.000147566"/>
                          <joint name="left_wrist_yaw" axis="0 0 1" range="-1.61443 1.61443" damping="0.2" armature="0.00425"/>
                          <geom fromto="0 0 0 0.1 0 0" size="0.025" material="accent"/>
                        </body>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>
            <body name="right_shoulder_pitch" pos="0.0039563 -0.10021 0.24778" quat="0.990264 -0.139201 1.4e-05 9.9e-05">
              <inertial pos="0 -0.035892 -0.011628" quat="0.68225 -0.326267 0.0130458 0.654152"
                        mass="0.718" diaginertia="0.000465864 0.000432842 0.000406394"/>
              <joint name="right_shoulder_pitch" axis="0 1 0" range="-3.0892 2.6704" damping="2" armature="0.00360972"/>
              <geom fromto="0 0 0 0 -0.038 -0.014" size="0.03"/>
              <body name="right_shoulder_roll" pos="0 -0.038 -0.013831" quat="0.990268 0.139172 0 0">
                <inertial pos="-0.000227 -0.00727 -0.063243" quat="0.712604 -0.00710317 -0.0196223 0.701256"
                          mass="0.643" diaginertia="0.000691311 0.000618011 0.000388977"/>
                <joint name="right_shoulder_roll" axis="1 0 0" range="-2.2515 1.5882" damping="2" armature="0.00360972"/>
                <geom fromto="0 0 0 0 -0.006 -0.103" size="0.03"/>
                <body name="right_shoulder_yaw" pos="0 -0.00624 -0.1032">
                  <inertial pos="0.010773 0.002949 -0.072009" quat="0.687134 -0.0679942 -0.0964829 0.716879"
                            mass="0.734" diaginertia="0.00106187 0.00103217 0.000400661"/>
                  <joint name="right_shoulder_yaw" axis="0 0 1" range="-2.618 2.618" damping="2" armature="0.00360972"/>
                  <geom fromto="0 0 0 0.016 0 -0.081" size="0.03"/>
                  <body name="right_elbow" pos="0.015783 0 -0.080518">
                    <inertial pos="0.064956 -0.004454 -0.010062" quat="0.388129 0.388821 0.636132 0.541765"
                              mass="0.6" diaginertia="0.000443035 0.000421612 0.000259353"/>
                    <joint name="right_elbow" axis="0 1 0" range="-1.0472 2.0944" damping="2" armature="0.00360972"/>
                    <geom fromto="0 0 0 0.1 -0.002 -0.01" size="0.03"/>
                    <body name="right_wrist_roll" pos="0.1 -0.0018879 -0.01">
                      <inertial pos="0.0171394 -0.000537591 4.89e-07" quat="0.411667 0.575338 -0.411094 0.574906"
                                mass="0.085445" diaginertia="5.4821e-05 4.9665e-05 3.578e-05"/>
                      <joint name="right_wrist_roll" axis="1 0 0" range="-1.97222 1.97222" damping="0.2" armature="0.00360972"/>
                      <geom fromto="0 0 0 0.038 0 0" size="0.03"/>
                      <body name="right_wrist_pitch" pos="0.038 0 0">
                        <inertial pos="0.0229999 0.00111685 -0.00111658" quat="0.643608 0.293036 0.661363 0.249998"
                                  mass="0.48405" diaginertia="0.000430353 0.000429873 0.000164648"/>
                        <joint name="right_wrist_pitch" axis="0 1 0" range="-1.61443 1.61443" damping="0.2" armature="0.00425"/>
                        <geom fromto="0 0 0 0.046 0 0" size="0.03"/>
                        <body name="right_wrist_yaw" pos="0.046 0 0">
                          <inertial pos="0.0708244 -0.000191745 0.00161742" quat="0.493188 0.468078 0.526295 0.510571"
                                    mass="0.254576" diaginertia="0.000646113 0.000559993 0.000147566"/>
                          <joint name="right_wrist_yaw" axis="0 0 1" range="-1.61443 1.61443" damping="0.2" armature="0.00425"/>
                          <geom fromto="0 0 0 0.1 0 0" size="0.025" material="accent"/>
                        </body>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <contact>
    <pair geom1="left_foot" geom2="right_foot" condim="1"/>
  </contact>
  <actuator>
    <position name="left_hip_pitch" joint="left_hip_pitch" kp="75" forcerange="-88 88"/>
    <position name="left_hip_roll" joint="left_hip_roll" kp="75" forcerange="-139 139"/>
    <position name="left_hip_yaw" joint="left_hip_yaw" kp="75" forcerange="-88 88"/>
    <position name="left_knee" joint="left_knee" kp="75" forcerange="-139 139"/>
    <position name="left_ankle_pitch" joint="left_ankle_pitch" kp="20" forcerange="-50 50"/>
    <position name="left_ankle_roll" joint="left_ankle_roll" kp="2" forcerange="-50 50"/>
    <position name="right_hip_pitch" joint="right_hip_pitch" kp="75" forcerange="-88 88"/>
    <position name="right_hip_roll" joint="right_hip_roll" kp="75" forcerange="-139 139"/>
    <position name="right_hip_yaw" joint="right_hip_yaw" kp="75" forcerange="-88 88"/>
    <position name="right_knee" joint="right_knee" kp="75" forcerange="-139 139"/>
    <position name="right_ankle_pitch" joint="right_ankle_pitch" kp="20" forcerange="-50 50"/>
    <position name="right_ankle_roll" joint="right_ankle_roll" kp="2" forcerange="-50 50"/>
    <position name="waist_yaw" joint="waist_yaw" kp="75" forcerange="-88 88"/>
    <position name="waist_roll" joint="waist_roll" kp="75" forcerange="-50 50"/>
    <position name="waist_pitch" joint="waist_pitch" kp="75" forcerange="-50 50"/>
    <position name="left_shoulder_pitch" joint="left_shoulder_pitch" kp="75" forcerange="-25 25"/>
    <position name="left_shoulder_roll" joint="left_shoulder_roll" kp="75" forcerange="-25 25"/>
    <position name="left_shoulder_yaw" joint="left_shoulder_yaw" kp="75" forcerange="-25 25"/>
    <position name="left_elbow" joint="left_elbow" kp="75" forcerange="-25 25"/>
    <position name="left_wrist_roll" joint="left_wrist_roll" kp="2" forcerange="-25 25"/>
    <position name="left_wrist_pitch" joint="left_wrist_pitch" kp="2" forcerange="-5 5"/>
    <position name="left_wrist_yaw" joint="left_wrist_yaw" kp="2" forcerange="-5 5"/>
    <position name="right_shoulder_pitch" joint="right_shoulder_pitch" kp="75" forcerange="-25 25"/>
    <position name="right_shoulder_roll" joint="right_shoulder_roll" kp="75" forcerange="-25 25"/>
    <position name="right_shoulder_yaw" joint="right_shoulder_yaw" kp="75" forcerange="-25 25"/>
    <position name="right_elbow" joint="right_elbow" kp="75" forcerange="-25 25"/>
    <position name="right_wrist_roll" joint="right_wrist_roll" kp="2" forcerange="-25 25"/>
    <position name="right_wrist_pitch" joint="right_wrist_pitch" kp="2" forcerange="-5 5"/>
    <position name="right_wrist_yaw" joint="right_wrist_yaw" kp="2" forcerange="-5 5"/>
  </actuator>
  <sensor>
    <gyro name="gyro" site="imu"/>
    <accelerometer name="accelerometer" site="imu"/>
  </sensor>
  <keyframe>
    <key name="home"
         qpos="0 0 0.755 1 0 0 0 -0.312 0 0 0.669 -0.363 0 -0.312 0 0 0.669 -0.363 0 0 0 0.073 0.2 0.2 0 0.6 0 0 0 0.2 -0.2 0 0.6 0 0 0"
         ctrl="-0.312 0 0 0.669 -0.363 0 -0.312 0 0 0.669 -0.363 0 0 0 0.073 0.2 0.2 0 0.6 0 0 0 0.2 -0.2 0 0.6 0 0 0"/>
  </keyframe>
</mujoco>
