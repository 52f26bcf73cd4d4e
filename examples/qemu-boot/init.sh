#!/busybox sh
echo "system is ready"
exec /busybox sleep 3600
