apiVersion: v3.1.0
kind: DataContract
id: orders
name: orders
version: 1.0.0
status: active
team:
  members:
    - username: checkout
      role: owner
servers:
  - server: default
    host: kafka-cluster-default
    type: kafka
    format: json
schema:
  - name: orders
    physicalName: shop.orders
    physicalType: topic
    logicalType: object
    authoritativeDefinitions:
      - type: implementation
        url: orders.json
    properties:
      - name: id
        logicalType: string
        quality:
          - metric: duplicateValues
            mustBe: 0
            description: Within a batch.
      - name: total
        logicalType: number
        quality:
          - type: custom
            engine: streamlet-sidecar
            implementation:
              minimum: 0
              maximum: 10000
slaProperties:
  - property: retention
    value: 7
    unit: d
    description: The topic keeps a record this long.
customProperties:
  - property: compatibilityMode
    value: FULL
  - property: writers
    value:
      - shop.gate.out
  - property: upstream
    value:
      - shop.gate
