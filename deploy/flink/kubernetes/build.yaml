# One build on the cluster of cluster.yaml. Set WORKER_IMAGE, and the build's own arguments.
apiVersion: batch/v1
kind: Job
metadata:
  name: evenshard-build
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        evenshard: member
    spec:
      restartPolicy: Never
      serviceAccountName: flink
      initContainers:
        # A sidecar: it lasts as long as the build.
        - name: job-server
          image: apache/beam_flink1.20_job_server:2.79.0
          restartPolicy: Always
          args: [--flink-master=evenshard-rest:8081, --artifacts-dir=/artifacts]
          startupProbe:
            tcpSocket: {port: 8099}
            periodSeconds: 2
            failureThreshold: 60
          volumeMounts:
            - {name: artifacts, mountPath: /artifacts}
      containers:
        - name: build
          image: WORKER_IMAGE
          command: [evenshard]
          args:
            - images
            - --input=s3://BUCKET/photos
            - --output=s3://BUCKET/ds
            - --runner=FlinkRunner
            - --flink_master=evenshard-rest:8081
            - --job_endpoint=localhost:8099
            - --parallelism=4
            - --sdk_worker_parallelism=2
            - --environment_type=EXTERNAL
            - --environment_config=localhost:50000
            - --sdk_container_image=WORKER_IMAGE
          envFrom:
            - secretRef: {name: evenshard-store, optional: true}
      volumes:
        - name: artifacts
          persistentVolumeClaim: {claimName: evenshard-artifacts}
