format_version: 1
unit: cm
sky: 65535
