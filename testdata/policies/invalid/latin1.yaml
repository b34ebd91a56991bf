version: 1
# café
