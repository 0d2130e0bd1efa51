<mujoco model="cart-pole">
  <include file="scene.xml"/>
  <option timestep="0.002" integrator="implicitfast">
    <flag contact="disable"/>
  </option>
  <worldbody>
    <geom name="rail" type="capsule" fromto="-1.6 0 0 1.6 0 0" size="0.01" material="frame"/>
    <body name="cart">
      <joint name="slide" type="slide" axis="1 0 0" range="-1.5 1.5" damping="0.1"/>
      <geom type="box" size="0.1 0.06 0.04" mass="1" material="link"/>
      <body name="pole">
        <joint name="hinge" axis="0 1 0" damping="0.002"/>
        <geom type="capsule" fromto="0 0 0 0 0 0.6" size="0.015" mass="0.2" material="accent"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="force" joint="slide" ctrlrange="-20 20"/>
  </actuator>
</mujoco>
