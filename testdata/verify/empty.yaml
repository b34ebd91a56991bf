version: 1
services: {}
