# Two robots in one head. The second has five demonstrations, in millimetres and with its gripper
# the other way round; once that is declared, it learns from the first one's.
defaults: {robot_type: sawyer, control_mode: step}
datasets:
  - root: pick-place
    weight: 4
    action_groups:
      step: {kind: values, dims: [vx, vy, vz], scale: 0.01}
      gripper: {kind: gripper, dims: [gripper], closed: 1, open: -1}
    state_groups:
      places: {kind: values, dims: [0, 1, 2, 4, 5, 6, 36, 37, 38]}  # hand, puck and goal
      gripper: {kind: gripper, dims: [3], closed: 0, open: 1}
  - root: pick-place-reversed
    weight: 1
    action_groups:
      step: {kind: values, dims: [dx_mm, dy_mm, dz_mm], scale: 0.001}
      gripper: {kind: gripper, dims: [open_percent], closed: 0, open: 100}
    state_groups:
      places: {kind: values, dims: [0, 1, 2, 4, 5, 6, 36, 37, 38], scale: 0.001}
      gripper: {kind: gripper, dims: [3], closed: 0, open: 100}
