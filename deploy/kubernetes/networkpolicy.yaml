apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mantlet
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: mantlet}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:  # the proxy that ends TLS, and Prometheus
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: [ingress, monitoring]}
      ports:
        - {protocol: TCP, port: 8000}
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: postgresql}
      ports:
        - {protocol: TCP, port: 5432}
    - to:  # the issuer and the servers: narrow this to their addresses
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
      ports:
        - {protocol: TCP, port: 443}
