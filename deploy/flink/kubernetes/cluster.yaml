# A session cluster for the Flink Kubernetes operator, with a pool of Python workers beside each TaskManager.
# WORKER_IMAGE is the image of deploy/dataflow/Dockerfile. The secret `evenshard-store` holds the AWS_
# variables; on Google Cloud, give the service account a workload identity in its place.
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata:
  name: evenshard
spec:
  image: flink:1.20
  flinkVersion: v1_20
  mode: standalone
  serviceAccount: flink
  flinkConfiguration:
    taskmanager.numberOfTaskSlots: "2"
    taskmanager.network.sort-shuffle.min-buffers: "32"
    restart-strategy.type: fixed-delay
    restart-strategy.fixed-delay.attempts: "5"
    restart-strategy.fixed-delay.delay: 30s
  podTemplate:
    metadata:
      labels:
        evenshard: member
  jobManager:
    resource: {cpu: 1, memory: 2048m}
  taskManager:
    replicas: 2
    resource: {cpu: 1, memory: 4096m}
    podTemplate:
      spec:
        containers:
          - name: flink-main-container
            volumeMounts:
              - {name: artifacts, mountPath: /artifacts}
          - name: python-workers
            image: WORKER_IMAGE
            args: [--worker_pool]
            envFrom:
              - secretRef: {name: evenshard-store, optional: true}
            resources:
              requests: {cpu: "2", memory: 4Gi}
        volumes:
          - name: artifacts
            persistentVolumeClaim: {claimName: evenshard-artifacts}
---
# The job server leaves a job's files here, and the TaskManagers read them.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: evenshard-artifacts
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
---
# Flink, the job server and the worker pool run what anyone sends them: only members and the operator may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: evenshard
spec:
  podSelector:
    matchLabels: {evenshard: member}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {evenshard: member}
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: flink-kubernetes-operator}
      ports:
        - port: 8081
