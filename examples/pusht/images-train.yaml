steps: 20000
batch_size: 64
workers: 0
cache: exact
log_every: 200
val_every: 2500
policy:
  options: {state_noise: 0.03, noise_scale: 1, flow_steps: 10}
optimizer: {learning_rate: 0.002, warmup_steps: 100, weight_decay: 0.05, decay_after: 3000, average: 0.2}
