format_version: 1
description: TRA and DLIE in front of a slim FCOS-R18, with no need for Ultralytics. Give it clear images.
model:
  name: idp
  detector: {name: fcos, backbone: resnet18, width: 64, head_convs: 2, frozen_stages: 2}
data: {size: 256}
weather: {recipe: mixed, share: 0.75}
batch_size: 8
optimizer: {lr: 5.0e-4}
schedule: {steps: 800, warmup_steps: 50}
validations: 2
