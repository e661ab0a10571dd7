format_version: 1
task: cyclegan
description: A CycleGAN small enough for a CPU. It learns tone and veil; apply it with --size 128.
model: {width: 16, blocks: 3, discriminator_width: 16, discriminator_layers: 3}
data: {size: 72, crop: 64}
loss: {cycle: 10, identity: 0.5, pool: 50}
batch_size: 2
optimizer: {name: adam, lr: 5.0e-4, momentum: 0.5, weight_decay: 0, clip_norm: 0}
schedule: {steps: 7000, warmup_steps: 0, decay: late-linear}
