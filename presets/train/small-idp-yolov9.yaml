format_version: 1
description: IDP on the smallest YOLOv9, for a CPU. Give it clear images; their weather is rendered live.
model: {name: idp-yolov9t}
data: {size: 256}
weather: {recipe: mixed, share: 0.75}
batch_size: 8
optimizer: {lr: 2.0e-3}
schedule: {steps: 800, warmup_steps: 50}
validations: 2
