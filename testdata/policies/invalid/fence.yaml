```yaml
version: 1
```
