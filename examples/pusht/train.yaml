steps: 8000
batch_size: 128
workers: 0
log_every: 200
val_every: 2000
policy:
  type: precise
  options: {expert_width: 256, state_noise: 0.005, dropout: 0, noise_scale: 0.7}
optimizer: {learning_rate: 0.002, warmup_steps: 100}
