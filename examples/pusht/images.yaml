# Push-T from its 96 x 96 pictures and the agent's position.
$ref: keypoints.yaml
datasets:
  - name: pusht
    root: pusht.zarr
    cameras: [img]
    state_index: [0, 1]
    image_transforms:
      enable: true
      tfs: {shift: {type: RandomAffine, kwargs: {degrees: 0, translate: [0.02, 0.02]}}}
# A second picture would nearly double the cost of a step.
n_obs_history: 1
