version: 1
services:
  api: {hosts: api.test}
