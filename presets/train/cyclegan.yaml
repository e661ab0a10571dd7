format_version: 1
task: cyclegan
description: CycleGAN as the rain paper trains it, from clear images (--data) to real weather (--adverse).
# The paper gives the networks, Adam, the batch and the epochs. The rest is as in the original CycleGAN.
model: {width: 64, blocks: 9, discriminator_width: 64, discriminator_layers: 3}
data: {size: 286, crop: 256}
loss: {cycle: 10, identity: 0.5, pool: 50}
batch_size: 2
optimizer: {name: adam, lr: 2.0e-4, momentum: 0.5, weight_decay: 0, clip_norm: 0}
schedule: {epochs: 100, warmup_steps: 0, decay: late-linear}
validations: 20
