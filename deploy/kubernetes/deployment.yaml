apiVersion: apps/v1
kind: Deployment
metadata:
  name: mantlet
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: mantlet}
  template:
    metadata:
      labels: {app.kubernetes.io/name: mantlet}
    spec:
      # runtimeClassName: gvisor  # see gvisor/runtimeclass.yaml
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45  # more than preStop and drain_seconds together
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mantlet
          # Replace this with the full name and digest of the image that you built.
          image: mantlet:local
          imagePullPolicy: Never  # so that the short name is never fetched; remove it then
          ports:
            - {name: http, containerPort: 8000}
          env:
            - name: STATE_URL
              valueFrom:
                secretKeyRef: {name: mantlet, key: state-url}
            - name: MANTLET_STATE_KEY  # without it, the database holds its own key
              valueFrom:
                secretKeyRef: {name: mantlet, key: state-key, optional: true}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 30
          # Liveness ignores the store: a restart would not bring it back.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          lifecycle:
            preStop:  # time for load balancers to learn that the pod is leaving
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Pins follow this path. Give another config in the same database another path.
            - {name: config, mountPath: /etc/mantlet, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: mantlet}
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
