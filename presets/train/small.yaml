format_version: 1
description: A slim FCOS-R18 that learns samples/ in minutes on one CPU core.
model: {name: fcos, backbone: resnet18, width: 64, head_convs: 2, frozen_stages: 2}
data: {size: 480, crop: 192, crop_on_objects: 0.7}
batch_size: 8
optimizer: {lr: 1.0e-3}
schedule: {steps: 600, warmup_steps: 50}
validations: 4
