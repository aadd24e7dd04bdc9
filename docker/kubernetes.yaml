# Three regions of an app. Put in your image, your app and your brokers, and then:
#
#     kubectl create secret generic bank --from-literal=http-token=$(openssl rand -hex 16)
#     kubectl apply --filename docker/kubernetes.yaml

apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: bank
spec:
  serviceName: bank-regions
  replicas: 3
  # With --min-regions no pod is ready until the others are up, so none may wait for another.
  podManagementPolicy: Parallel
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: bank
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: region
          image: streamshard:0.1.0
          args: [run, "streamshard.examples.bank:app"]
          env:
            - name: STREAMSHARD_BROKERS
              value: kafka:9092
            - name: STREAMSHARD_HTTP_TOKEN
              valueFrom:
                secretKeyRef: {name: bank, key: http-token}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          # It outlasts hang_timeout, after which a region names the operation that hangs, and exits.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 15
          # A short restore after a rebalance does not take the pod out of the service.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: state, mountPath: /var/lib/streamshard}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
# One name for each pod, from which Prometheus can scrape even those that are not ready.
apiVersion: v1
kind: Service
metadata:
  name: bank-regions
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: bank
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: bank
spec:
  selector:
    app.kubernetes.io/name: bank
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bank
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: bank
