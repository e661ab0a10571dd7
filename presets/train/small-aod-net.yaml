format_version: 1
description: AOD-Net on the images and the schedule of small-dcpdn.
task: enhancement
model: {name: aod-net}
pixel_loss: mse
data: {size: 128, zoom: [1, 1.4]}
weather: {recipe: paper-dcpdn}
batch_size: 8
optimizer: {name: adam, lr: 2.0e-3, weight_decay: 0, clip_norm: 0.1}
schedule: {steps: 1000, warmup_steps: 20}
validations: 4
