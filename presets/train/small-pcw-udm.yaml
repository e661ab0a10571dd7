format_version: 1
description: A slim FCOS-R18 with PCW-UDM, for a CPU. Give it clear images; their weather is rendered live.
task: pcw-udm
model: {name: fcos-pcw-udm, backbone: resnet18, width: 64, head_convs: 2, frozen_stages: 2, reduction: 2}
data: {size: 256}
weather: {recipe: mixed, share: 0.75}
batch_size: 8
optimizer: {lr: 5.0e-4}
schedule: {steps: 800, warmup_steps: 50}
validations: 2
