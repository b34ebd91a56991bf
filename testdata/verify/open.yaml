version: 1
services:
  a: {hosts: ["*"], allow: [ANY /**]}
