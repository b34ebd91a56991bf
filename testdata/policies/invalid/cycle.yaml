version: 1
services: &a
  api: *a
