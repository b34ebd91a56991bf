version: 1
services:
	api: {}
