# Push-T from one 96 x 96 image and the agent's position.
$ref: keypoints.yaml
datasets:
  - name: pusht
    root: pusht.zarr
    cameras: [img]
    data_features_name_mapping: {state: state}
    state_index: [0, 1]
# Two positions give the agent's velocity. A second image would cost much more.
n_obs_history: null
features:
  state: {offsets: [-1, 0]}
