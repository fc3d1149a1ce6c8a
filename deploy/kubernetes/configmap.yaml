apiVersion: v1
kind: ConfigMap
metadata:
  name: mantlet
data:
  mantlet.toml: |
    state = "${STATE_URL}"
    policy = "policy.cedar"

    [auth]
    issuer = "https://id.example.com"
    audience = "https://mcp.example.com/mcp"

    [http]
    drain_seconds = 25

    [telemetry]
    log_format = "json"

    [servers.tools]
    url = "https://tools.example.com/mcp"
  policy.cedar: |
    permit (principal in Team::"staff", action == Action::"call", resource in Server::"tools");
