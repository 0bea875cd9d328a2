steps: 4500
batch_size: 128
workers: 0
log_every: 250
val_every: 1500
policy:
  options: {state_noise: 0.03, noise_scale: 1, flow_steps: 10}
optimizer:
  learning_rate: 0.004
  warmup_steps: 100
  # These two, and the short run, keep the token head from learning the episodes by heart.
  weight_decay: 0.1
  average: 0.15
