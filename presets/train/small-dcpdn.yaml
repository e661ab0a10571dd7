format_version: 1
description: A slim DCPDN, for a CPU. Give it clear images; the paper's haze is rendered live.
task: enhancement
model: {name: dcpdn, width: 16, growth: 8, layers: 2, airlight_width: 8, airlight_px: 32}
data: {size: 128, zoom: [1, 1.4]}
weather: {recipe: paper-dcpdn}
batch_size: 8
dcpdn: {apart_share: 0.3, discriminator_width: 16}
optimizer: {name: adam, lr: 2.0e-3, weight_decay: 0, clip_norm: 0}
schedule: {steps: 1000, warmup_steps: 20}
validations: 4
