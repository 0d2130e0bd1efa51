<mujoco>
  <!-- The sky, light and floor pattern that holdstep's own models share. -->
  <visual>
    <headlight ambient="0.4 0.4 0.4" diffuse="0.5 0.5 0.5" specular="0 0 0"/>
    <quality shadowsize="1024"/>
  </visual>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.75 0.85 0.95" rgb2="1 1 1" width="16" height="16"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.8 0.82 0.85" rgb2="0.7 0.73 0.77" width="16" height="16"/>
    <material name="floor" texture="tiles" texuniform="true" texrepeat="2 2"/>
    <material name="frame" rgba="0.25 0.28 0.33 1"/>
    <material name="link" rgba="0.15 0.45 0.8 1"/>
    <material name="accent" rgba="0.95 0.6 0.15 1"/>
  </asset>
  <worldbody>
    <light pos="0 -1 4" dir="0 0.25 -1" directional="true" diffuse="0.4 0.4 0.4" castshadow="false"/>
  </worldbody>
</mujoco>
