format_version: 1
description: The same slim FCOS-R18 on whole images at 320 px, for large objects such as insulators.
model: {name: fcos, backbone: resnet18, width: 64, head_convs: 2, frozen_stages: 2}
data: {size: 320, zoom: [0.7, 1.3]}
batch_size: 8
optimizer: {lr: 5.0e-4}
schedule: {steps: 400, warmup_steps: 50}
validations: 4
