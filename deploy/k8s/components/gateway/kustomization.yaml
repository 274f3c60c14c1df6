# The MCP, A2A and OpenAI-style APIs.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [gateway.yaml]
components: [../../service-pod]
