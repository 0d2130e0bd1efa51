"""What runs on the robot. It needs NumPy, MuJoCo, Gymnasium and onnxruntime only."""
