format_version: 1
description: The restoration U-Net at 640 px, for a GPU. Give it a dataset with clear copies, or add --weather rain.
task: enhancement
model: {name: restorer}
data: {size: 640}
batch_size: 8
optimizer: {lr: 1.0e-3, clip_norm: 0.1}
schedule: {steps: 40000}
validations: 20
