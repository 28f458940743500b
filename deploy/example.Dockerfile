# The example's streamlets, on top of the sidecar's image, which has the SDK.
#   docker build -f deploy/example.Dockerfile --target cart-router -t cart-router:dev sidecar/local/templates/demo
ARG SDK_IMAGE=streamlet-sidecar:dev

FROM ${SDK_IMAGE} AS cart-router
COPY router/cart_router.py /app/
CMD ["python", "/app/cart_router.py"]

FROM ${SDK_IMAGE} AS invoicer
COPY invoicer/invoicer.py /app/
CMD ["python", "/app/invoicer.py"]
