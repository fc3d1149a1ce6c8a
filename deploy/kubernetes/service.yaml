apiVersion: v1
kind: Service
metadata:
  name: mantlet
spec:
  selector: {app.kubernetes.io/name: mantlet}
  ports:
    - {name: http, port: 8000, targetPort: http}
