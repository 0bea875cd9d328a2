"""Running a trained policy in Gymnasium environments."""
