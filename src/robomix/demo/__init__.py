"""Small generated LeRobot datasets, for trying robomix without a download."""
