format_version: 1
description: AOD-Net, the shallow baseline of the DCPDN paper, on the same images. Give it a paper-dcpdn dataset.
task: enhancement
model: {name: aod-net}
pixel_loss: mse
data: {size: 512, zoom: [1, 1]}
batch_size: 8
optimizer: {name: adam, lr: 1.0e-3, clip_norm: 0.1}
schedule: {steps: 40000}
validations: 20
