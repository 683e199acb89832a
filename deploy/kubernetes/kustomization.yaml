# Needs PostgreSQL, a broker, KEDA and the Secret `turbofan`. See docs/kit.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [servers.yaml, workers.yaml, scaling.yaml]
images:
  # Your image, which has the DAG files in /srv/dags.
  - {name: turbofan, newName: turbofan, newTag: latest}
