-- Forward mammograms and rejection notes to the node, except the objects that the node has sent.
function OnStoredInstance(instanceId, tags, metadata, origin)
  local modality = tags["Modality"]
  if (modality == "MG" or modality == "KO") and origin["RemoteAet"] ~= "MAMMOSEG" then
    SendToModality(instanceId, "mammoseg")
  end
end
