# Push-T from the agent's position and nine points on the block. See docs/guides/pusht.md.
defaults:
  fps: 10
  robot_type: pusher
  control_mode: position
  prompt_substitutions: {"": [push]}
  accept: [blank_prompt]
  # An action is where the agent is to go. It is learnt as the way there from where the agent is.
  use_delta_joint_actions: true
  delta_action_state_map: {0: 0, 1: 1}
  # Named, so that runs with different seeds share one bundle, and can be compared.
  val_episodes: [5, 39, 73, 107, 141, 175]
datasets:
  - name: pusht
    root: pusht.zarr
    cameras: []
    data_features_name_mapping: {state: [state, keypoint]}
    # 2 to 4 are the block's pose, which the points say without an angle that jumps.
    state_index: [0, 1, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22]
action_chunk: 8
n_obs_history: 2
val_enable_prompt_substitution: true
