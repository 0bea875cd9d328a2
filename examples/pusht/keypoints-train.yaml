steps: 6000
batch_size: 256
workers: 0
log_every: 200
val_every: 2000
policy:
  type: precise
  options: {state_noise: 0.03, noise_scale: 1, flow_steps: 10}
optimizer:
  learning_rate: 0.002
  warmup_steps: 100
  # These three, and the short run, keep the token head from learning the episodes by heart.
  weight_decay: 0.2
  decay_after: null
  average: 0.3
