# Install packages from the npm registry that your settings name
version: 1
services:
  npm:
    hosts: [registry.example]
    allow: [GET /**]
