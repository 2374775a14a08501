# Two gateways would sweep away each other's work. A StatefulSet, unlike a Deployment, starts no
# Pod until the one before it has gone.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: arq-gateway
spec:
  replicas: 1
  serviceName: arq-gateway
  # With the default, a Pod that a bad config keeps from starting is not replaced by the fix.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: arq-gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/name: arq-gateway
    spec:
      serviceAccountName: arq-gateway
      enableServiceLinks: false
      # Longer than the gateway's own deadline for stopping.
      terminationGracePeriodSeconds: 15
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # Applying fsGroup, as to a restored volume, opens every file to the group, and the gateway
        # refuses such a host key.
        - name: close-state
          image: arq-gateway
          command: [sh, -c, "test ! -d /var/lib/arq/state || chmod -R go= /var/lib/arq/state"]
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: state, mountPath: /var/lib/arq }
      containers:
        - name: gateway
          image: arq-gateway
          ports:
            - { name: ssh, containerPort: 2222 }
            - { name: metrics, containerPort: 9090 }
          # Not /healthz, which fails while the API server is away: a restart would not help then,
          # and users are better served by the gateway's message than by a refused connection.
          startupProbe:
            exec:
              command: [arq-gateway, health]
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            exec:
              command: [arq-gateway, health]
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe:
            exec:
              command: [arq-gateway, health]
            periodSeconds: 20
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: config, mountPath: /etc/arq, readOnly: true }
            - { name: keys, mountPath: /etc/arq-keys, readOnly: true }
            - { name: state, mountPath: /var/lib/arq }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap:
            name: arq-config
        - name: keys
          configMap:
            name: arq-keys
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    # Room for the audit log, recordings and spooled input at their default limits.
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
