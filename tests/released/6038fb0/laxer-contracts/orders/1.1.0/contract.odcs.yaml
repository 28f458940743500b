apiVersion: v3.1.0
kind: DataContract
id: orders
version: 1.1.0
status: active
team:
  name: checkout
schema:
  - name: orders
    authoritativeDefinitions:
      - type: implementation
        url: orders.json
    properties:
      - name: id
        physicalName: ORDER_ID
        required: false
      - name: at
        logicalType: date
        logicalTypeOptions:
          format: dd/MM/yyyy
          minimum: '2020-01-01'
      - name: more
        logicalType: object
        logicalTypeOptions:
          required:
            - k
slaProperties:
  - property: retention
    value: 1
    unit: d
  - property: latency
    value: 1
    unit: h
    element: other.at
